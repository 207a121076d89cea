package waiting

import (
	"log"
	"sync"
	"time"
)

// repeatAfter keeps many requests that wait for the same thing from filling the log.
const repeatAfter = 30 * time.Second

// Log returns an Observer that prints a line for each reason.
func Log(logger *log.Logger) Observer {
	var mutex sync.Mutex
	printed := map[string]time.Time{}
	return func(reason string) func() {
		mutex.Lock()
		defer mutex.Unlock()
		if time.Since(printed[reason]) >= repeatAfter {
			printed[reason] = time.Now()
			logger.Print("waiting for ", reason)
		}
		return func() {}
	}
}
