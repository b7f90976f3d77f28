# Rscript analysis_peers.R TABLE.csv CALL prints the CPU seconds of one warm call on the table `d`.
suppressMessages({library(mice); library(lme4); library(MASS); library(nnet); library(survival)})
arguments <- commandArgs(TRUE)
whole <- read.csv(arguments[1], stringsAsFactors = TRUE, na.strings = "")
if ("grade" %in% names(whole)) whole$grade <- ordered(whole$grade)
seconds <- function(d, repeats) {
  call <- str2lang(arguments[2])
  sum(system.time(for (i in seq_len(repeats)) suppressWarnings(suppressMessages(eval(call))))[1:2]) / repeats
}
invisible(seconds(head(whole, 1000), 1))
cat(seconds(whole, max(1, 5000 %/% nrow(whole))))
