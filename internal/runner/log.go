package runner

import (
	"io"
	"log"

	"github.com/imagevault/imagevault/internal/work"
)

// Tell logs an event, which the manager reads while the Job runs.
func (s *Session) Tell(event work.Event) { s.events.Print(event.Line()) }

// Unmarked returns a writer for any text that shares a Job's log with its events.
func Unmarked(logger *log.Logger) io.Writer { return unmarkedWriter{logger} }

// unmarkedWriter passes text on to a logger, without anything that could pass for an event.
type unmarkedWriter struct{ logger *log.Logger }

func (w unmarkedWriter) Write(text []byte) (int, error) {
	w.logger.Print(work.Unmarked(string(text)))
	return len(text), nil
}
