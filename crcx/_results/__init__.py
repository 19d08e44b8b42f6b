"""What results do: predict, evaluate, report, save and monitor."""
