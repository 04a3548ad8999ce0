module driver

go 1.21

require safetimer v0.0.0

replace safetimer => ../../go
