"""One file for each way of carrying updates to the server."""
