package work

import (
	"bytes"
	"encoding/json"
	"strings"
)

// eventMark starts the line of an Event, as in RFC 7464. JSON escapes it, and Unmarked takes it out of all other
// text, so that nothing which a Job quotes can pass for an Event, wherever the log is cut.
const eventMark = "\x1e"

// Event is a line of a running Job's log that is meant for the manager. It has the whole state of one image, so that
// the end of the log is enough.
type Event struct {
	// Index is the image's position in the order.
	Index int `json:"i"`
	// Waiting completes "waiting for". It is empty once the image waits no more.
	Waiting string `json:"waiting,omitempty"`
}

// Line returns the event as it is logged, without the line break.
func (e Event) Line() string {
	encoded, _ := json.Marshal(e) // plain data always encodes
	return eventMark + string(encoded)
}

// Unmarked makes any other text safe to log beside Events.
func Unmarked(text string) string { return strings.ReplaceAll(text, eventMark, " ") }

// LastEvents returns the last Event about each image in a part of a Job's log, by index.
func LastEvents(log []byte) map[int]Event {
	events := map[int]Event{}
	for line := range bytes.Lines(log) {
		var event Event
		if encoded, marked := bytes.CutPrefix(line, []byte(eventMark)); marked && json.Unmarshal(encoded, &event) == nil {
			events[event.Index] = event
		}
	}
	return events
}
