"""What runs a job's processes and hands them their work: pools, servers and clusters."""
