"""Questions about a graph, answered from its operators' facts. They change nothing."""
