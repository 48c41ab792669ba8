package rl

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"maps"
	"slices"

	"hone/engine"
	"hone/internal/failure"
	"hone/internal/usage"
	"hone/model/chat"
	"hone/rl/internal/ranks"
	"hone/rollout"
)

// letter is a message between ranks. From rank 0 it is an order or a farewell, or if empty it cancels
// the order under way. To rank 0 it answers an order.
type letter struct {
	Order    order
	Farewell bool

	Report  any
	Printed string // by the environment
	Err     error
}

// enclosures has each kind of order, report and error.
var enclosures = []any{
	startOrder{}, alignOrder{}, adoptOrder{}, playOrder{}, scoreOrder{}, backwardOrder{}, sumOrder{}, updateOrder{},
	setup{}, [][]rollout.Rollout{}, []engine.Scores{}, backwardReport{}, portableError{},
}

func init() {
	for _, value := range enclosures {
		gob.Register(value)
	}
}

func send(x *ranks.Exchange, to int, l letter) error {
	message, err := l.encode()
	if err == nil {
		x.Send(to, message)
	}
	return err
}

func receive(x *ranks.Exchange, from int) (letter, error) {
	message, err := x.Receive(from)
	if err != nil {
		return letter{}, err
	}
	l, err := decodeLetter(message)
	if err != nil {
		return l, fmt.Errorf("cannot read a message of %s; run the same build of hone in every rank: %w", x.Name(from), err)
	}
	return l, nil
}

func (l letter) encode() ([]byte, error) {
	var message bytes.Buffer
	err := gob.NewEncoder(&message).Encode(l.converted(1))
	return message.Bytes(), err
}

func decodeLetter(message []byte) (l letter, err error) {
	err = gob.NewDecoder(bytes.NewReader(message)).Decode(&l)
	return l.converted(-1), err
}

// converted returns a copy that gob carries whole, or with a shift of -1 undoes that. It takes a pointer
// to 0 for nil, so the weights of messages travel shifted; and it knows no errors but portable ones.
func (l letter) converted(shift int) letter {
	shifted := func(messages []chat.Message) []chat.Message {
		messages = slices.Clone(messages)
		for i, m := range messages {
			if m.Weight != nil {
				messages[i].Weight = new(*m.Weight + shift)
			}
		}
		return messages
	}
	if o, ok := l.Order.(playOrder); ok {
		o.Tasks = slices.Clone(o.Tasks)
		for i, task := range o.Tasks {
			o.Tasks[i].Example.Messages = shifted(task.Example.Messages)
			o.Tasks[i].Kept = maps.Clone(task.Kept)
			for sibling, kept := range task.Kept {
				kept.Messages, kept.Conversation.Messages = shifted(kept.Messages), nil
				o.Tasks[i].Kept[sibling] = kept
			}
		}
		l.Order = o
	}
	if groups, ok := l.Report.([][]rollout.Rollout); ok {
		copies := make([][]rollout.Rollout, len(groups))
		for i, group := range groups {
			for _, r := range group {
				r.Messages, r.Err = shifted(r.Messages), portable(r.Err)
				r.Conversation.Messages = nil // Messages has them
				copies[i] = append(copies[i], r)
			}
		}
		l.Report = copies
	}
	return l
}

// portableError is an error's text, with the marks that decide what it leads to.
type portableError struct {
	Text, Reason, Service     string
	Rejected, Usage, Canceled bool
}

func portable(err error) error {
	if err == nil {
		return nil
	}
	return portableError{err.Error(), failure.Reason(err), failure.Service(err), failure.IsRejected(err), usage.Is(err), errors.Is(err, context.Canceled)}
}

func (e portableError) Error() string { return e.Text }

func (e portableError) Unwrap() error {
	err := errors.New(e.Text)
	if e.Canceled {
		err = context.Canceled
	}
	if e.Rejected {
		err = failure.Rejected(e.Reason, err)
	} else if e.Reason != "" {
		err = failure.New(e.Reason, err)
	}
	if e.Service != "" {
		err = failure.In(e.Service, err)
	}
	if e.Usage {
		err = usage.Wrap(err)
	}
	return err
}
