"""POWER, the probabilistic weighted ensemble of roles of Somaiya, Jermaine and Ranka (KDD 2010).

A row is made in three steps:

    c[i] ~ Bernoulli(alpha[i])                  which roles are active; role 0 always is
    g[j] = i with odds c[i] w[i,j]              which active role dominates attribute j
    x[j] ~ f(. | theta[g[j], j])

Summing g out gives p(x | c) = prod_j num[j] / den[j], where

    num[j] = sum_i c[i] w[i,j] f[i,j]           den[j] = sum_i c[i] w[i,j]

`table` checks and encodes the data and `likelihood` evaluates that product. `chain` alternates the draws of
`rows` and `parameters`. `infer` finds the roles of a new row, and `model` is the public face.
"""
