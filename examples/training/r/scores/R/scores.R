accuracy <- function(probabilities, labels) {
  mean(max.col(probabilities, ties.method = "first") == as.integer(labels))
}

# Adds a line of JSON to the file from which Stoker reads a run's metrics.
log_metrics <- function(...) {
  values <- c(...)
  line <- paste0("{", paste0('"', names(values), '": ', values, collapse = ", "), "}\n")
  cat(line, file = file.path(Sys.getenv("STOKER_OUTPUT_DIR", "."), "metrics.jsonl"), append = TRUE)
}
