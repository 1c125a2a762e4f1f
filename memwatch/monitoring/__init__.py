"""What a running watch tells other systems: metrics, alert commands and TensorBoard."""
