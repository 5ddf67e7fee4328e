"""The servers of `tidemill up`, and how other commands find them. Importing these doesn't import Prefect."""
