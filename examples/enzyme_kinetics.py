"""Your own formula, with no starting values. Data: Treloar (1974), via R's `Puromycin`."""

from fitops import least_squares, with_r2

concentration = [0.02, 0.02, 0.06, 0.06, 0.11, 0.11, 0.22, 0.22, 0.56, 0.56, 1.1, 1.1]
rate = [76, 47, 97, 107, 123, 139, 159, 152, 191, 201, 207, 200]


def kinetics(s, vmax, km):
    return vmax * s / (km + s)


fit = with_r2(least_squares(kinetics))(concentration, rate)
print(fit)
print("efficiency, vmax/km: {:.0f} ± {:.0f}".format(*fit.derive(lambda p: p.vmax / p.km)))
