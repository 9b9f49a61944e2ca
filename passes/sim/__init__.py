"""Running a module at whatever level it has reached."""
