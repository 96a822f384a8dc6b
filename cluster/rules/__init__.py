"""Rules: conditions on views, results and other rules, their alerts, and what they set off."""
