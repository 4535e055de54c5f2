"""One file for each way of carrying updates to a receiver, and the steps that they share."""
