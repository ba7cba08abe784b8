"""One point: its checkout, its environment, its build and its tests."""
