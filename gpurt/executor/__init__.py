"""From a graph to flat lists of steps, and running them on either device."""
