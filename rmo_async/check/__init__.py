"""`rmo check`: measures judges against labels that the user trusts."""
