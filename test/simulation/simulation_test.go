// Package simulation runs both sides of the manager together, against a real API server, with the real
// Job code on a real registry and store. It plays only the kubelet and the Job controller.
//
// A seed picks the steps and the images. It does not fix the timing of the manager, so a failure may
// take several runs of its seed to come back.
package simulation

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/test/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

const stepsPerSeed = 40

// TestSimulation runs the seeds in SIMULATION_SEEDS, which is a range such as 1-100.
func TestSimulation(t *testing.T) {
	var first, last uint64
	_, err := fmt.Sscanf(cmp.Or(os.Getenv("SIMULATION_SEEDS"), "1-4"), "%d-%d", &first, &last)
	require.NoError(t, err, "SIMULATION_SEEDS is a range such as 1-100")
	for seed := first; seed <= last; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { simulate(t, seed) })
	}
}

func simulate(t *testing.T, seed uint64) {
	w := newWorld(t, seed)
	for range stepsPerSeed {
		drawStep(w.random)(w)
		w.audit.checkAlways()
	}
	w.settle()
	if w.retaining {
		w.awaitExpiry()
	}
	w.audit.checkAlways()
	w.audit.checkAtRest()
}

func drawStep(random *rand.Rand) func(*world) {
	total := 0
	for _, step := range steps {
		total += step.weight
	}
	drawn := random.IntN(total)
	for _, step := range steps {
		if drawn -= step.weight; drawn < 0 {
			return step.run
		}
	}
	panic("the weights do not add up")
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }
