"""Sources fold a scan over their rows: in threads, over batches, or on Dask."""
