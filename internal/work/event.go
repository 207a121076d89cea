package work

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"strings"
)

// eventMark starts the line of an Event, as in RFC 7464. JSON escapes it, and Unmarked takes it out of all other
// text, so that nothing which a Job quotes can pass for an Event, wherever the log is cut.
const eventMark = "\x1e"

const maxEventBytes = 64 << 10

// MinBytesPerSecond is the slowest download that counts as progress.
const MinBytesPerSecond = 1 << 10

// Event is a line of a running Job's log that is meant for the manager. It has the whole state of one image, so that
// the last one about an image is enough.
type Event struct {
	// Index is the image's position in the order.
	Index int `json:"i"`
	// Started says that the Job has begun to export the image.
	Started bool `json:"started,omitempty"`
	// Waiting completes "waiting for". It is empty once the image waits no more.
	Waiting string `json:"waiting,omitempty"`
	// DoneBytes of the image's TotalBytes are downloaded or were stored already. Only a long export has them.
	DoneBytes  int64 `json:"done,omitempty"`
	TotalBytes int64 `json:"total,omitempty"`
	// Answer is the image's outcome in the store with StoreID.
	Answer  *Answer `json:"answer,omitempty"`
	StoreID string  `json:"storeID,omitempty"`
	// Returned says that the Job leaves the image to another.
	Returned bool `json:"returned,omitempty"`
}

// Final reports whether the Job has finished with the image.
func (e Event) Final() bool { return e.Answer != nil || e.Returned }

// Line returns the event as it is logged, without the line break.
func (e Event) Line() string {
	encoded, _ := json.Marshal(e) // plain data always encodes
	return eventMark + string(encoded)
}

// Unmarked makes any other text safe to log beside Events.
func Unmarked(text string) string { return strings.ReplaceAll(text, eventMark, " ") }

// WithoutEvents returns the lines of a log that are meant for people.
func WithoutEvents(log string) string {
	var text strings.Builder
	for line := range strings.Lines(log) {
		if !strings.HasPrefix(line, eventMark) {
			text.WriteString(line)
		}
	}
	return text.String()
}

// ReadEvents calls handle for each Event in a Job's log, until the log ends.
func ReadEvents(log io.Reader, handle func(Event)) error {
	lines := bufio.NewReaderSize(log, maxEventBytes)
	for {
		line, _, err := lines.ReadLine() // no piece of a longer line is an Event
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		var event Event
		if encoded, marked := bytes.CutPrefix(line, []byte(eventMark)); marked && json.Unmarshal(encoded, &event) == nil {
			handle(event)
		}
	}
}
