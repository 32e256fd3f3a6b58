"""Reports: gathering what became of each loop, and showing that as text, a page or JSON."""
