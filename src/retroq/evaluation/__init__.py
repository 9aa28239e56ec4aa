"""What a policy is worth: exact values, played returns, off-policy estimates and certificates."""
