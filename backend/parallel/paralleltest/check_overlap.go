package paralleltest

import "time"

const firstPause = 100 * time.Millisecond

// beatsPause shows that a judge can finish its work before its partner's pause ends. Processes share
// nothing but the collective, so the judge goes by its clock, which it starts before the pause can
// begin. A busy machine can make it late, so each miss is tried again with a longer pause.
func (p *probe) beatsPause(partner int, judge bool, work func(), pausing func(time.Duration)) bool {
	for pause := firstPause; pause <= p.longestPause; pause *= 2 {
		if !judge {
			p.receive(partner)
			p.send(partner, nil)
			pausing(pause)
			if len(p.receive(partner)) > 0 {
				return true
			}
			continue
		}
		start := time.Now()
		p.send(partner, nil)
		p.receive(partner)
		work()
		if time.Since(start) < pause {
			p.send(partner, []byte("in time"))
			return true
		}
		p.send(partner, nil)
	}
	return false
}

func sendDoesNotWait(p *probe) {
	message := make([]byte, large)
	p.withPartner(func(partner int, sending bool) {
		if !p.beatsPause(partner, sending, func() { p.send(partner, message) }, func(pause time.Duration) {
			p.sleep(pause)
			p.receive(partner)
		}) {
			failf("Send waits for the other rank")
		}
	})
}

func progress(p *probe) {
	message := make([]byte, large)
	p.withPartner(func(partner int, sending bool) {
		if !p.beatsPause(partner, !sending, func() { p.receive(partner) }, func(pause time.Duration) {
			p.send(partner, message)
			p.sleep(pause)
		}) {
			failf("a message does not travel while its sender does other work")
		}
	})
}
