"""What is unusual in a view: episodes of anomalies, and what changed during an incident."""
