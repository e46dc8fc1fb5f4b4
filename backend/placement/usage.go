package placement

// Usage is one rank's part of a group, in bytes.
type Usage struct {
	Stage int
	// Weights counts codes, scales and zero points. A device may pad them.
	Weights int64
	// CacheTokenBytes is what one token takes in the caches of [Group.NewStagedCache].
	CacheTokenBytes int64
	// State is what a recurrent state takes, and Record a token's record.
	State, Record int64
	// Bounded is set if the device's memory is fixed. Free is then what it had at the last Sync.
	Bounded bool
	Free    int64
	// Work is the total of what the group has been asked to do. Only a dry group counts it.
	Work Work
}

// Work has the same meaning as engine.Work.
type Work struct{ WeightsRead, CacheRead, WindowRead, Window, States, Sent, Exchanges int64 }
