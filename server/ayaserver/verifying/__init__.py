"""What `ayaserver verify` checks: a loaded model's results, stability, memory and speed."""
