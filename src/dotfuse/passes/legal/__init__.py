"""Rules that rewrite HLO's ops into the few that the back end takes."""
