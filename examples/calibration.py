"""A calibration with a known blank: bands, and unknown samples read back. Made-up readings."""

from fitops import linear_r2, plot

concentration = [0.5, 1, 2, 4, 6, 8, 10]
absorbance = [0.071, 0.112, 0.231, 0.408, 0.635, 0.809, 1.027]

fit = linear_r2(concentration, absorbance, intercept=0.02)
print(fit)
print("slope, 95%: {:.4f} to {:.4f}".format(*fit.interval().slope))
for reading in (0.25, 0.7):
    found, stderr = fit.inverse(reading)
    print(f"absorbance {reading}: concentration {found:.2f} ± {stderr:.2f}")

axes = plot(concentration, absorbance, fit, band="prediction", residuals=True)
axes.figure.savefig("calibration.png")
