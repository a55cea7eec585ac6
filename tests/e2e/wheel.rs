//! The wheel, and the Python package in it.

#[test]
fn the_wheel_installs_and_a_script_trains_with_its_own_reward() {
    crate::faithful::passes("wheel_use");
}
