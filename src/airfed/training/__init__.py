"""What the devices are asked to do, and what is known of that job before it starts."""
