"""Where rows live. A source folds a scan over them: in threads, over batches, or on Dask."""
