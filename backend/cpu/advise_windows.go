package cpu

// adviseNeed leaves reading ahead to the system.
func adviseNeed([]byte) {}
