"""From a sample file to the segments that hold its new rows."""
