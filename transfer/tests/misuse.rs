//! Safe code cannot free or write memory that is in flight.

#[test]
fn does_not_compile() {
    trybuild::TestCases::new().compile_fail("tests/misuse/*.rs");
}
