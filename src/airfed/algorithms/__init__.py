"""What a device computes and sends, and what the receiver does with it."""
