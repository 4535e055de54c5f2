"""What all schemes share: fading, path loss, ports, pilots, the array and the amplifiers."""
