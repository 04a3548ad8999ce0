package safetimer

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"time"
	"unicode/utf8"
)

// keys is a JSON object. A struct would also take "Verdict", or any other case, for "verdict".
type keys = map[string]any

// reply is an object from the agent. Reading a key that is missing or mistyped sets err.
type reply struct {
	keys     keys
	received time.Time
	err      error
}

func parse(line []byte, received time.Time) (*reply, error) {
	got := &reply{received: received}
	decoder := json.NewDecoder(bytes.NewReader(line))
	decoder.UseNumber()
	if !utf8.Valid(line) || !json.Valid(line) || decoder.Decode(&got.keys) != nil {
		return nil, fmt.Errorf("%w: a reply is not a JSON object", ErrProtocol)
	}
	return got, nil
}

func (r *reply) reject(key string) {
	r.err = fmt.Errorf("%w: `%s` is missing, or of the wrong type", ErrProtocol, key)
}

func field[T any](r *reply, key string) T {
	value, ok := r.keys[key].(T)
	if !ok {
		r.reject(key)
	}
	return value
}

func optional[T any](r *reply, key string) (value T) {
	if r.keys[key] != nil {
		value = field[T](r, key)
	}
	return value
}

func (r *reply) integer(key string) uint64 {
	value, err := strconv.ParseUint(field[json.Number](r, key).String(), 10, 64)
	if err != nil {
		r.reject(key)
		return 0
	}
	return value
}

func (r *reply) optionalInteger(key string) uint64 {
	if r.keys[key] == nil {
		return 0
	}
	return r.integer(key)
}

func (r *reply) report(verdictKey string) (Report, error) {
	report := Report{
		Member:      field[string](r, "member"),
		Host:        optional[string](r, "host"),
		Incarnation: field[string](r, "incarnation"),
		Cause:       field[string](r, "cause"),
		Reason:      field[string](r, "reason"),
	}
	switch field[string](r, verdictKey) {
	case "alive":
		report.Verdict = Alive
	case "dead":
		report.Verdict = Dead
	}
	if r.err != nil {
		return Report{}, r.err
	}
	return report, nil
}
