# The recipe of each shipped model: `make runs/recipes/cyclegan.onnx DATA=directory`. See docs/training.md.
RECIPES := runs/recipes
TRAIN := $(BIN)/repair-racing train
TUBS = $(or $(DATA),$(error give DATA=directory, with the public data in tubs/, venues/ and pilots/))/tubs
CARS = $(TUBS)/car_carpet $(TUBS)/car_mat
DRIVES = --sim-frames 80000 --sim-share 0.7 --throttle sim --data $(addprefix $(TUBS)/unity_mountain_,center lap) $(CARS)
FORMAT_1_COMMIT = 6c2b705
FORMAT_1_DIRECTORY = $(RECIPES)/$(FORMAT_1_COMMIT)
REPAIR_VENUES = car_courtyard_sunset car_warehouse_concrete car_wood_walls_dim rc_office_red_tape jetracer_mat_lab \
	jetracer_home_fisheye jetracer_mat_green_floor jetracer_tiled_room jetracer_garden_patio jetbot_lab_black_line \
	jetbot_room_magenta unity_mountain unity_generated_road unity_grass_road
REPAIR_DATA = --sim-frames 16000 --max-frames 9000 \
	--data $(addprefix $(TUBS)/unity_mountain_,lap left) $(CARS) $(addprefix $(DATA)/venues/,$(REPAIR_VENUES))
PILOTS = $(addprefix $(DATA)/pilots/,unity_mountain_linear.h5 car_carpet_linear.tflite car_carpet_categorical.tflite)
CONTROLLER_LOSS = --controllers plain $(PILOTS) --controller-weight 30 --feature-weight 40 --no-smooth

.PHONY: models table-one baselines

models: $(patsubst %,$(RECIPES)/%.onnx,detector plain robust cyclegan pix2pix)

$(RECIPES)/simulated.onnx: | install
	$(TRAIN) plain --out $(@D) --name simulated --sim-frames 80000 --steps 7000

$(RECIPES)/plain.onnx: $(RECIPES)/simulated.onnx
	$(TRAIN) plain --out $(@D) --init $< --sim-frames 80000 --sim-share 0.75 --steps 1200 --learning-rate 1e-3 --seed 1 \
		--throttle sim --data $(TUBS)/unity_mountain_center $(TUBS)/unity_mountain_lap

# The generators' U-Net starts from the generator of that commit. With RETRAIN=1, that commit's code and recipe train
# it again, in 34,300 steps.
$(FORMAT_1_DIRECTORY)/cyclegan.onnx:
	mkdir -p $(@D)
ifdef RETRAIN
	git archive $(FORMAT_1_COMMIT) | tar -x -C $(@D)
	$(MAKE) -C $(@D) runs/recipes/cyclegan.onnx DATA=$(abspath $(DATA))
	cp $(@D)/runs/recipes/cyclegan.onnx $@
else
	git show $(FORMAT_1_COMMIT):models/cyclegan.onnx > $@.partial && mv $@.partial $@
endif

$(RECIPES)/warm.onnx: $(FORMAT_1_DIRECTORY)/cyclegan.onnx | install
	$(TRAIN) supervised --out $(@D) --name warm --init $< $(REPAIR_DATA) --sim-share 0.25 $(CONTROLLER_LOSS) \
		--steps 10500 --learning-rate 2e-3

$(RECIPES)/pix2pix.onnx: $(RECIPES)/warm.onnx
	$(TRAIN) pix2pix --out $(@D) --init $< $(REPAIR_DATA) --sim-share 0.4 --family 0.45 $(CONTROLLER_LOSS) \
		--steps 500 --learning-rate 4e-4 --seed 1

$(RECIPES)/cyclegan.onnx: $(RECIPES)/pix2pix.onnx
	$(TRAIN) cyclegan --out $(@D) --init $< $(REPAIR_DATA) --sim-share 0.4 --family 0.45 $(CONTROLLER_LOSS) \
		--steps 120 --learning-rate 5e-5 --seed 2

$(RECIPES)/steady.onnx: $(RECIPES)/plain.onnx
	$(TRAIN) robust --out $(@D) --name steady --init $< $(DRIVES) --steps 9000 --rounds 9

$(RECIPES)/robust.onnx: $(RECIPES)/steady.onnx
	$(TRAIN) robust --out $(@D) --init $< $(DRIVES) --steps 2400 --rounds 3 --worst-of 3 --learning-rate 1e-3 --seed 1

include training/detector/recipes.mk

table-one: | install
	$(BIN)/python -m repair_racing.training.repair.table_one $(or $(TRACK),circuit)

# The steering paper's methods from scratch on one tub, at equal steps, and its benchmark on them.
BASELINES = runs/baselines/$(notdir $(abspath $(or $(TUB),$(error give TUB=directory))))
EQUAL = --data $(TUB) --sim-frames 0 --steps 1000 --batch 32 --out $(BASELINES) --overwrite $(ARGS)
HARDEST := --worst-of 4 --consistency-weight 0 --no-remount --views basis basis basis basis chain chain family family weather prime
METHODS := unperturbed augmentation advbn maxup augmix minmax robust

baselines: | install
	for method in $(METHODS); do $(TRAIN) $$method $(EQUAL) || exit; done
	$(TRAIN) minmax $(EQUAL) --name no_frequency --no-frequency
	$(TRAIN) minmax $(EQUAL) --name one_stage --clean-share 0
	$(TRAIN) robust $(EQUAL) --name hardest $(HARDEST)
	$(BIN)/repair-racing evaluate robustness $(TUB) --models $(BASELINES) --out $(BASELINES)/report \
		--baseline unperturbed --controllers $(METHODS) no_frequency one_stage hardest
