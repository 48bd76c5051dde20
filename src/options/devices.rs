//! The value of `--device`.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::model::Device;

const MAX_DEVICES: usize = 1024;

/// The devices that the user named. With no names, Railgauge finds the compute rails.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DeviceList {
    pub names: Vec<Device>,
    /// Whether each pair is to be measured on every rail, as `all` and ranges in brackets ask.
    pub asks_for_each_rail: bool,
}

impl DeviceList {
    /// Joins the values of a flag that was given several times.
    pub fn joined(lists: &[Self]) -> Self {
        Self {
            names: lists.iter().flat_map(|list| list.names.clone()).collect(),
            asks_for_each_rail: lists.iter().any(|list| list.asks_for_each_rail),
        }
    }

    pub fn of(names: impl IntoIterator<Item = Device>) -> Self {
        Self { names: names.into_iter().collect(), asks_for_each_rail: false }
    }
}

impl FromStr for DeviceList {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("all") {
            return Ok(Self { names: Vec::new(), asks_for_each_rail: true });
        }
        let mut is_in_brackets = false;
        let is_separator = |character: char| {
            is_in_brackets = character == '[' || is_in_brackets && character != ']';
            !is_in_brackets && matches!(character, ',' | ';')
        };
        let mut names = Vec::new();
        for item in text.split(is_separator).filter(|item| !item.trim().is_empty()) {
            let Device { name, port } = item.parse()?;
            if name.eq_ignore_ascii_case("all") {
                return Err("`all` stands alone, with no other device and no port".into());
            }
            let expanded = if name.contains(['[', ']']) {
                railgauge_placement::expand_hosts(&name).map_err(|cause| cause.to_string())?
            } else {
                vec![name]
            };
            names.extend(expanded.into_iter().map(|name| Device { name, port }));
            if names.len() > MAX_DEVICES {
                return Err(format!("a list has at most {MAX_DEVICES} devices"));
            }
        }
        if names.is_empty() {
            return Err("a device is named as mlx5_0 or mlx5_0:1 is".into());
        }
        Ok(Self { names, asks_for_each_rail: text.contains('[') })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(text: &str) -> Result<String, String> {
        let list: DeviceList = text.parse()?;
        Ok(Vec::from_iter(list.names.iter().map(Device::to_string)).join(" "))
    }

    #[test]
    fn ranges_expand_and_keep_their_port() {
        assert_eq!(names("mlx5_[0,3-5]").unwrap(), "mlx5_0 mlx5_3 mlx5_4 mlx5_5");
        assert_eq!(names("mlx5_[9-10]:1, rxe0;").unwrap(), "mlx5_9:1 mlx5_10:1 rxe0");
        assert_eq!(names(" ALL ").unwrap(), "");
    }

    #[test]
    fn a_malformed_list_is_refused_with_its_cause() {
        for (text, cause) in [
            ("mlx5_[0-3", "no closing bracket"),
            ("mlx5_[3-0]", "rising range"),
            ("mlx5_[0-5000]", "at most 1024"),
            ("all,mlx5_0", "stands alone"),
            (",", "is named as"),
        ] {
            assert!(names(text).unwrap_err().contains(cause), "{text}: {:?}", names(text));
        }
    }
}
