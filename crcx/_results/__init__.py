"""What the calls return: public views of a loss and a rule, with their report and their evaluation."""
