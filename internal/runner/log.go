package runner

import (
	"log"

	"github.com/imagevault/imagevault/internal/work"
)

// Tell logs an event, which the manager reads while the Job runs.
func (s *Session) Tell(event work.Event) { s.events.Print(event.Line()) }

// unmarkedWriter passes text on to a logger, without anything that could pass for an event.
type unmarkedWriter struct{ logger *log.Logger }

func (w unmarkedWriter) Write(text []byte) (int, error) {
	w.logger.Print(work.Unmarked(string(text)))
	return len(text), nil
}
