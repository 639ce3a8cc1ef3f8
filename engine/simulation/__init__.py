"""Made-up worlds in which to compare the policies, and the plots of what happened in them."""
