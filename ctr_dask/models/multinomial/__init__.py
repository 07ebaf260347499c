"""Online multinomial logistic regression."""
