package kubetest

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"
)

// HeapMiB returns the memory that the test's process has in use, without garbage.
func HeapMiB() float64 {
	runtime.GC() // a pool's buffers last for one more collection
	runtime.GC()
	return lastLiveMiB()
}

// HeapGrowthMiB returns the most by which that has grown while work ran.
func HeapGrowthMiB(work func()) float64 {
	defer debug.SetGCPercent(debug.SetGCPercent(25)) // each collection is a measurement
	before := HeapMiB()
	peak, done := before, make(chan struct{})
	var sampler sync.WaitGroup
	sampler.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(5 * time.Millisecond):
				peak = max(peak, lastLiveMiB())
			}
		}
	})
	func() {
		defer close(done)
		work()
	}()
	sampler.Wait()
	return max(peak, HeapMiB()) - before
}

// lastLiveMiB is what the last collection found in use.
func lastLiveMiB() float64 {
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	return float64(sample[0].Value.Uint64()) / (1 << 20)
}
