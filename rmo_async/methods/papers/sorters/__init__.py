"""Sorters: ways to order items by calling duels. They keep what they learn in a `SortState`."""
