//! Enums whose values have the names that users type and files hold.

/// Defines the enum, with `ALL`, `name`, `Display`, `FromStr` and serde by name.
macro_rules! named_enum {
    ($(#[$meta:meta])* $kind:ident, $what:literal {
        $($(#[$doc:meta])* $value:ident = $name:literal $(| $alias:literal)*,)*
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        #[serde(into = "&str", try_from = "String")]
        #[non_exhaustive]
        pub enum $kind { $($(#[$doc])* $value,)* }

        impl $kind {
            /// Every value.
            pub const ALL: &[Self] = &[$(Self::$value),*];

            /// As the command line and saved files spell it. Parsing ignores letter case, `-` and `_`.
            pub fn name(self) -> &'static str {
                match self { $(Self::$value => $name,)* }
            }
        }

        impl std::fmt::Display for $kind {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }

        impl std::str::FromStr for $kind {
            type Err = railgauge_transfer::Error;

            fn from_str(word: &str) -> Result<Self, Self::Err> {
                $(if [$name $(, $alias)*].iter().any(|name| crate::names::are_alike(name, word)) {
                    return Ok(Self::$value);
                })*
                Err(crate::invalid(format!("`{word}` is no {}: choose from {}", $what, [$($name),*].join(", "))))
            }
        }

        impl TryFrom<String> for $kind {
            type Error = railgauge_transfer::Error;

            fn try_from(word: String) -> Result<Self, Self::Error> {
                word.parse()
            }
        }

        impl From<$kind> for &str {
            fn from(value: $kind) -> Self {
                value.name()
            }
        }
    };
}
pub(crate) use named_enum;

pub(crate) fn are_alike(name: &str, word: &str) -> bool {
    let letters = |text: &str| text.replace(['-', '_', ' '], "").to_ascii_lowercase();
    letters(name) == letters(word)
}
