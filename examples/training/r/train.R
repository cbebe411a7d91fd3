# Tell the species of irises apart, by softmax regression in base R.
library(scores)

flags <- list(epochs = 20, lr = 0.5)
for (argument in commandArgs(trailingOnly = TRUE)) {
  name <- sub("^--([^=]+)=.*", "\\1", argument)
  if (!name %in% names(flags)) stop("unknown flag ", argument)
  flags[[name]] <- as.numeric(sub("^[^=]+=", "", argument))
}

x <- cbind(1, scale(iris[, 1:4]))
y <- diag(3)[iris$Species, ]
held_out <- seq_len(nrow(x)) %% 5 == 0
weights <- matrix(0, ncol(x), 3)

for (epoch in seq_len(flags$epochs)) {
  odds <- exp(x %*% weights)
  errors <- (odds / rowSums(odds) - y)[!held_out, ]
  weights <- weights - flags$lr * crossprod(x[!held_out, ], errors) / nrow(errors)
  score <- accuracy(x[held_out, ] %*% weights, iris$Species[held_out])
  log_metrics(step = epoch, val_accuracy = score)
}

saveRDS(weights, "weights.rds")
cat(sprintf("Validation accuracy: %.4f\n", score))
