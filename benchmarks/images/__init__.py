"""The default net for images, and the ingest of pictures, beside PyTorch and Pillow."""
