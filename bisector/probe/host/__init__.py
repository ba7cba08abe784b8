"""What only steps on the host need: they share it with the user's checkout and installs."""
