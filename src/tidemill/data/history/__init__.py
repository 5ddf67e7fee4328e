"""What has been delivered, which of its rows still count, and what a new file repeats or corrects of them."""
