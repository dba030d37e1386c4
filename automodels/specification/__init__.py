"""The user's declaration, validated and bound to a parameter vector."""
