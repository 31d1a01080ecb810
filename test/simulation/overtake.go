package simulation

// maybeOvertake may stall a write, and change what it was planned on before it lands. Chance seldom would.
func (w *world) maybeOvertake(c *call) {
	const most = 2
	var change func()
	switch c.verb {
	case "patch", "resize":
		change = func() {
			w.release()
			w.terminate(w.slotNamed(c.object))
		}
	case "grow":
		change = w.growVolumes
	case "delete statefulset":
		change = w.release
	}
	if change == nil || !w.faulty() || w.faultRate == 0 || w.overtaken == most || !w.chance(25) {
		return
	}
	w.overtaken++
	c.fault = pick(w.dice, slowRequest, earlyError)
	w.after(w.moment(), func() {
		if w.faulty() {
			w.count("person", "overtakes a stalled write:", c.verb+" "+c.object)
			change()
		}
	})
}
