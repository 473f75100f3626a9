"""The store. All SQL is here, and each table has one owner."""
